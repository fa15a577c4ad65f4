# From the repository's root:  docker build -f deploy/Dockerfile -t gatekeeper:0.2.0 .
# The base needs Python 3.12 or newer, and either nft or apt-get.
ARG BASE=python:3.13-slim
FROM ${BASE}

# For `gatekeeper firewall`, in an init container.
RUN command -v nft || (apt-get update \
    && apt-get install -y --no-install-recommends nftables \
    && rm -rf /var/lib/apt/lists)

WORKDIR /usr/src/gatekeeper
COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY gatekeeper gatekeeper
COPY policies policies
COPY addons addons
# By default the image has every extra that pyproject.toml lists.
ARG EXTRAS=
# The constraints only pin versions, to those that the tests ran with.
# To install from a mirror, pass its pip.conf:  --secret id=pip,src=FILE
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    all=$(python3 -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*project["optional-dependencies"], sep=",")') \
    && python3 -m venv /opt/gatekeeper \
    && /opt/gatekeeper/bin/pip install --no-cache-dir --disable-pip-version-check \
        --constraint requirements-dev.txt ".[${EXTRAS:-$all}]" \
    && install -d -o 1337 -g 1337 -m 0700 /var/lib/gatekeeper \
    && install -d -o 1337 -g 1337 -m 0755 /gate

ENV PATH=/opt/gatekeeper/bin:$PATH GATEKEEPER_STATE_DIR=/var/lib/gatekeeper
WORKDIR /
USER 1337:1337
ENTRYPOINT ["gatekeeper"]
CMD ["serve"]
