# docker build -t mqtwin .                           every job and command
# docker build -t mqtwin-capture --target capture .  for a broker's machine, without Java or Spark
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS capture
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/mqtwin mqtwin \
    && python3 -m venv /opt/mqtwin
ENV PATH=/opt/mqtwin/bin:$PATH PIP_NO_CACHE_DIR=1 MQTWIN_CONFIG=/etc/mqtwin/mqtwin.yaml
COPY . /usr/src/mqtwin
WORKDIR /usr/src/mqtwin
RUN pip install --constraint requirements.lock --requirement requirements-capture.txt \
    && pip install --no-deps .
WORKDIR /var/lib/mqtwin
USER 10001
ENTRYPOINT ["mqtwin"]
CMD ["run", "capture"]

FROM capture AS whole
USER 0
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jdk-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --constraint /usr/src/mqtwin/requirements.lock /usr/src/mqtwin \
    && install -d -o mqtwin /var/cache/mqtwin
ENV MQTWIN_CACHE=/var/cache/mqtwin
USER 10001
# Compact's jars are fetched now, so that it can start where there is no way to a Maven repository.
RUN python -c "from mqtwin.connectors.jvm.jars import find_jars; \
from mqtwin.connectors.spark_home import find_spark; \
[find_jars(*sets) for sets in find_spark().jar_sets(s3=True).values()]"
CMD ["--help"]
