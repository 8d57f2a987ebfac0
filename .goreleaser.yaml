# Builds the archives and .deb packages of the tag at HEAD. .ci/release runs it, and tries what it makes.
version: 2
project_name: peergrid

before:
  hooks:
    - tools/extras.sh extras

# Go stamps the tag into the program, so no flag sets the version.
builds:
  - &build
    id: first
    main: ./cmd/peergrid
    env: [CGO_ENABLED=0]
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets: [linux_amd64]
  - <<: *build
    id: others
    targets: [linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    skip: '{{ isEnvSet "ONLY_LINUX_AMD64" }}'

archives:
  - wrap_in_directory: true
    formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      - {src: extras/doc, dst: .}
      - {src: extras/completions, dst: completions}

nfpms:
  - formats: [deb]
    maintainer: The peergrid project
    section: science
    license: Apache-2.0
    description: |-
      Compute grid with no server
      peergrid pools a group's laptops, desktops and servers, and spreads
      sandboxed commands over them.
    contents:
      - {src: extras/doc, dst: /usr/share/doc/peergrid, type: tree}
      - {src: LICENSE, dst: /usr/share/doc/peergrid/copyright}
      - {src: extras/completions/peergrid.bash, dst: /usr/share/bash-completion/completions/peergrid}
      - {src: extras/completions/peergrid.zsh, dst: /usr/share/zsh/vendor-completions/_peergrid}
      - {src: extras/completions/peergrid.fish, dst: /usr/share/fish/vendor_completions.d/peergrid.fish}

checksum:
  name_template: checksums.txt

# CHANGELOG.md tells of the changes. Nothing is uploaded: the files stay in dist.
changelog:
  disable: true
release:
  disable: true
