# From the top of the checkout:  docker build -f docker/Dockerfile -t attnbench .
# docs/docker.md describes the arguments. Nothing here needs BuildKit.

# Any Debian 12 or Ubuntu 22.04, or later. CUDA comes in torch's wheels, and the driver from the host.
ARG BASE=debian:bookworm-20260918-slim


FROM ${BASE} AS system
ARG CA_BUNDLE=docker/no-extra-ca.pem
COPY ${CA_BUNDLE} /usr/local/share/ca-certificates/extra.crt
# Triton compiles its launcher with gcc as it runs, and Inductor its CPU kernels with g++.
RUN find /usr/local/share/ca-certificates/extra.crt -empty -delete \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ gcc python3-venv tini \
    && update-ca-certificates \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && useradd --uid 10001 --user-group attnbench \
    && install -d -m 1777 /results
ENV ATTNBENCH_CACHE=/opt/attnbench/cache \
    PATH=/opt/attnbench/controller/bin:$PATH \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt


FROM system AS controller
ARG PIP_INDEX_URL
COPY LICENSE README.md pyproject.toml /source/
COPY attnbench /source/attnbench
COPY envs /source/envs
COPY install /source/install
RUN python3 -m venv /opt/attnbench/controller \
    && PIP_CERT=$SSL_CERT_FILE pip install --no-cache-dir /source
COPY docker/bake.py /opt/attnbench/
RUN chmod -R a+rX /opt/attnbench


# All environments in one layer, since hard links do not reach across layers. The image is built on this stage and
# not copied from it, so its gigabytes are written once, and stay cached when a source or a recipe's option changes.
FROM system AS wheels
COPY --from=controller /opt/attnbench /opt/attnbench
ARG PIP_INDEX_URL
ARG ATTNBENCH_CONDA_MIRROR
ARG ENVS="pytorch triton-main"
RUN python /opt/attnbench/bake.py wheels $ENVS


# git, the sources and the CUDA toolchain with its driver stub stay behind in this stage.
FROM wheels AS builds
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends bzip2 git xz-utils
COPY docker/local /opt/attnbench/local
ARG PIP_INDEX_URL
ARG ATTNBENCH_CONDA_MIRROR
ARG ENVS="pytorch triton-main"
ARG SPECS=""
ARG TARGETS=sm90
ARG VARIABLES=""
RUN PIP_CERT=$SSL_CERT_FILE python /opt/attnbench/bake.py builds $ENVS $SPECS \
        --targets "$TARGETS" --variables "$VARIABLES" --export /export


FROM wheels
COPY --from=builds /export /opt/attnbench
COPY docker/entrypoint.sh /opt/attnbench/
# Whatever --user the container gets may add compiled kernels and overlays, and can change no environment.
RUN chmod 755 /opt/attnbench/entrypoint.sh \
    && cd $ATTNBENCH_CACHE && mkdir -p compiled locks outcomes overlays && chmod 1777 . compiled locks outcomes overlays \
    && ! find / -xdev \( -name 'libcuda.so*' -o -name 'libnvidia-ml.so*' \) | grep .
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /results
# Proves that every environment starts as it will for a user: not as root, and with no source and no toolchain.
RUN . /opt/attnbench/settings && cd /tmp \
    && /opt/attnbench/entrypoint.sh env build $ATTNBENCH_ENVS --target "$ATTNBENCH_TARGETS" \
    && for name in $ATTNBENCH_ENVS; do \
        /opt/attnbench/entrypoint.sh run --env $name --backend naive --shape 1,1,16,16 --mode fwd --out run.json || exit; \
    done \
    && rm -rf run.json attnbench-* $ATTNBENCH_CACHE/compiled/*
ENTRYPOINT ["tini", "--", "/opt/attnbench/entrypoint.sh"]
CMD []
