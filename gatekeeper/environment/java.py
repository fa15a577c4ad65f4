"""Makes JVM options, since Java reads neither the proxy variables nor a PEM bundle."""

from pathlib import PurePath

from gatekeeper.environment.address import GateAddress


def java_options(proxy: GateAddress | None, trust_store: PurePath) -> str:
    properties = {
        "javax.net.ssl.trustStore": str(trust_store),
        "javax.net.ssl.trustStoreType": "PKCS12",
    }
    if proxy and not proxy.tls:  # The JVM cannot speak TLS to a proxy.
        for scheme in ("http", "https"):
            properties[f"{scheme}.proxyHost"] = proxy.host
            properties[f"{scheme}.proxyPort"] = str(proxy.port)
            if proxy.password:
                properties[f"{scheme}.proxyUser"] = proxy.user
                properties[f"{scheme}.proxyPassword"] = proxy.password
        properties["http.nonProxyHosts"] = "localhost|127.*|[::1]"
        # Maven 3.9 and 4 ignore the properties above unless these are set.
        properties["aether.connector.http.useSystemProperties"] = "true"
        properties["aether.transport.apache.useSystemProperties"] = "true"
        if proxy.password:
            # By default the JDK will not answer a CONNECT's Basic challenge.
            properties["jdk.http.auth.tunneling.disabledSchemes"] = ""
    return " ".join(f"-D{name}={_quoted(value)}" for name, value in properties.items())


def _quoted(value: str) -> str:
    """The JVM splits its options at white space and knows both quotes, but no escapes."""
    if any(character.isspace() or character in "'\"" for character in value):
        return '"' + value.replace('"', '"\'"\'"') + '"'
    return value
