// sandbox-runtime's proxy, wired as its manager wires it: allow, end TLS, swap a secret.
import { openSync, readFileSync, writeSync } from "node:fs";

const job = JSON.parse(process.env.BENCH_JOB);
const part = (name) => import(`${job.package}/dist/sandbox/${name}.js`);
const { createHttpProxyServer } = await part("http-proxy");
const { createMitmCA } = await part("mitm-ca");
const { SentinelRegistry } = await part("credential-sentinel");
const { matchesDomainPattern: matches } = await part("domain-pattern");

const secrets = new SentinelRegistry();
secrets.registerWithSentinel("API_KEY", job.placeholder, job.secret, job.secret_hosts);
const log = openSync(job.log, "a");

// Stands in for a hosts file.
function lookup(_host, options, done) {
  if (options.all) done(null, [{ address: "127.0.0.1", family: 4 }]);
  else done(null, "127.0.0.1", 4);
}

createHttpProxyServer({
  filter(_port, host) {
    writeSync(log, `${host}\n`);
    return job.allowed.some((pattern) => matches(host, pattern));
  },
  mitmCA: createMitmCA({ caCertPath: job.ca, caKeyPath: job.key }),
  shouldTerminateTLS: (host) => host !== job.relay,
  mutateHeaders: (headers, host) => secrets.substituteInHeaders(headers, host, matches),
  getBodySubstitutions: (host) => secrets.sentinelsForHost(host, matches),
  tlsTerminateUpstreamCA: readFileSync(job.origin_ca),
  lookupFor: () => lookup,
}).listen(job.port, "127.0.0.1");
