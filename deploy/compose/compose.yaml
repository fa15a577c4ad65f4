# export GITHUB_TOKEN=...; docker compose run --rm sandbox
name: gatekeeper

services:
  gate:
    image: gatekeeper:0.2.0
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command:
      - serve
      - --policy=/policy/policy.yaml
      - --listen=172.30.57.254:3128
      - --dns=172.30.57.254:53
      - --clients=172.30.57.0/24
      - --metrics=127.0.0.1:9090
      - --export-dir=/gate
    environment:
      GITHUB_TOKEN: ${GITHUB_TOKEN:?set it to the token that the gate is to broker}
    volumes:
      - ./policy:/policy:ro # The folder is mounted, because editors replace the file.
      - state:/var/lib/gatekeeper
      - exported:/gate
    networks:
      inside:
        ipv4_address: 172.30.57.254
      outside:
    sysctls:
      net.ipv4.ip_forward: 0
      net.ipv4.ip_unprivileged_port_start: 53
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    restart: unless-stopped
    stop_grace_period: 35s
    healthcheck:
      test: >-
        python3 -c 'from urllib.request import ProxyHandler, build_opener;
        build_opener(ProxyHandler({})).open("http://127.0.0.1:9090/readyz")'
      interval: 5s
      start_period: 30s

  # This holds the sandbox's network namespace, with rules that let it reach only the gate.
  # An internal network alone would leave the host's own addresses on the bridge within reach.
  network:
    image: gatekeeper:0.2.0
    pull_policy: never # The gate's build makes it.
    entrypoint: [sh, -ec]
    command:
      - |
        echo 'table inet sandbox {
          chain output {
            type filter hook output priority 0; policy drop;
            oifname lo accept
            ip daddr 172.30.57.254 accept
            reject with icmpx admin-prohibited
          }
        }' | nft -f -
        exec sleep infinity
    networks: [inside]
    # Without this, the engine's resolver could carry data out in the names that it is asked.
    dns: 172.30.57.254
    user: "0"
    read_only: true
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    security_opt: [no-new-privileges]
    stop_signal: SIGKILL
    healthcheck:
      test: nft list table inet sandbox
      interval: 2s
      start_period: 30s

  # Your workload. It sees placeholders and the gate's certificate, and no secret.
  sandbox:
    image: ${SANDBOX_IMAGE:-python:3.13}
    entrypoint: [sh, -c, '. /gate/env.sh && exec "$$@"', sandbox]
    command: [bash]
    volumes:
      - exported:/gate:ro
    network_mode: service:network
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    depends_on:
      gate:
        condition: service_healthy
      network:
        condition: service_healthy

networks:
  inside:
    internal: true
    ipam:
      config:
        - subnet: 172.30.57.0/24
          gateway: 172.30.57.1
  outside:

volumes:
  state:
  exported:
