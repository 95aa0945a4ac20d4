# One image for both processes. See docs/install.md.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY . .
RUN uv venv --python python3 /opt/venv
# The root file system is read-only, so what is not compiled now would be compiled at every start.
RUN uv pip install --python /opt/venv/bin/python --compile-bytecode -c constraints.txt .

FROM ${BASE}
# The base image ships its standard library without bytecode.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
USER 65532:65532
CMD ["taint-manager"]
