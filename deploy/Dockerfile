# From the repository's root: docker build -f deploy/Dockerfile -t headrace .
FROM debian:12-slim AS build
WORKDIR /headrace
COPY . .
RUN ./dev wheel

# Trainers need the same wheel, and the same minor version of Python.
FROM python:3.11-slim-bookworm
COPY --from=build /headrace/dist /opt/headrace
RUN pip install --no-cache-dir /opt/headrace/*.whl
USER 10001:10001
ENTRYPOINT ["headrace"]
CMD ["--help"]
