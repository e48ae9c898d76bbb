# The image of the Home Assistant app (config.yaml). For other uses, see deploy/container/Dockerfile.
ARG BASE=python:3.14.11-slim-trixie

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY edge edge
COPY trainer trainer
RUN python -m venv /opt/hazecast && /opt/hazecast/bin/pip install --no-cache-dir -c constraints.txt .

# It runs as root, which owns the /data that the Supervisor mounts.
FROM ${BASE}
COPY --from=build /opt/hazecast /opt/hazecast
ENV PATH=/opt/hazecast/bin:$PATH XDG_STATE_HOME=/data
ENTRYPOINT ["hazecast-edge"]
CMD ["home-assistant-app"]
