# The image of a testnet's nodes: one static binary, on nothing unless BASE names an image.
ARG BASE=scratch
FROM ${BASE}
COPY peergrid /usr/local/bin/peergrid
# This also makes /tmp, which an empty image lacks.
WORKDIR /tmp
# Commands in any container reach the founder.
ENV PEERGRID_DIR=/testnet
USER 0
ENTRYPOINT ["/usr/local/bin/peergrid"]
