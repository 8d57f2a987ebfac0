version: v2
clean: true
plugins:
  - local: node/web/console/node_modules/.bin/protoc-gen-es
    out: node/web/console/src/gen
    opt: target=ts
