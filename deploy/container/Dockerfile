# From the top of the checkout:
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/container/Dockerfile -t hazecast .
ARG BASE=python:3.14.11-slim-trixie

FROM ${BASE} AS build
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY edge edge
COPY trainer trainer
RUN python -m venv /opt/hazecast && /opt/hazecast/bin/pip install --no-cache-dir -c constraints.txt ".${EXTRAS}"

FROM ${BASE}
COPY --from=build /opt/hazecast /opt/hazecast
RUN useradd --uid 10001 --user-group hazecast \
    && install -d -m 700 -o hazecast -g hazecast /var/lib/hazecast /var/lib/hazecast-operator
ENV PATH=/opt/hazecast/bin:$PATH XDG_STATE_HOME=/var/lib
USER 10001:10001
VOLUME /var/lib/hazecast
ENTRYPOINT ["hazecast-edge"]
CMD ["run"]
