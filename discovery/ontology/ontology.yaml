# What peergrid knows about machines, requests and policy. A network's own file has the same form, and adds to this one.

# A class lists its parents under `is` and its synonyms under `also`. Letter case and punctuation do not count.
# A class with no parent names the `attribute` that it classifies.
classes:
  os: {attribute: os}
  unix: {is: os, also: [posix, unix-like]}
  linux: {is: unix, also: [gnu-linux]}
  debian-like: {is: linux}
  debian: {is: debian-like}
  ubuntu: {is: debian-like}
  linuxmint: {is: debian-like, also: [mint]}
  raspbian: {is: debian-like}
  redhat-like: {is: linux, also: [rhel-like, enterprise-linux]}
  rhel: {is: redhat-like, also: [redhat]}
  centos: {is: redhat-like}
  almalinux: {is: redhat-like, also: [alma]}
  rocky: {is: redhat-like, also: [rockylinux]}
  fedora: {is: redhat-like}
  amzn: {is: redhat-like, also: [amazon-linux]}
  suse: {is: linux, also: [opensuse, sles, opensuse-leap, opensuse-tumbleweed]}
  archlinux: {is: linux}
  alpine: {is: linux}
  nixos: {is: linux}
  darwin: {is: unix, also: [macos, mac, osx, macosx]}
  bsd: {is: unix}
  freebsd: {is: bsd}
  openbsd: {is: bsd}
  netbsd: {is: bsd}
  windows: {is: os, also: [win, win32, win64, winnt]}

  arch: {attribute: arch}
  64-bit: {is: arch}
  32-bit: {is: arch}
  x86: {is: arch}
  amd64: {is: [x86, 64-bit], also: [x86_64, x64, intel64]}
  "386": {is: [x86, 32-bit], also: [i386, i686]}
  ssse3: {is: x86}
  sse4.1: {is: ssse3}
  sse4.2: {is: sse4.1}
  avx: {is: sse4.2}
  fma: {is: avx}
  avx2: {is: avx}
  avx512: {is: avx2, also: [avx512f]}
  x86-64-v2: {is: [amd64, sse4.2]}
  x86-64-v3: {is: [x86-64-v2, avx2, fma]}
  x86-64-v4: {is: [x86-64-v3, avx512]}
  arm-family: {is: arch}
  arm: {is: [arm-family, 32-bit], also: [armv7, armv7l, armhf]}
  neon: {is: arm-family, also: [asimd]}
  arm64: {is: [neon, 64-bit], also: [aarch64, armv8]}
  sve: {is: arm64}
  ppc64le: {is: 64-bit}
  riscv64: {is: 64-bit}

  gpu: {attribute: gpu}
  cuda: {is: gpu, also: [nvidia, cuda-gpu]}
  tensor-cores: {is: cuda}
  datacenter-gpu: {is: gpu}
  pascal: {is: cuda}
  volta: {is: tensor-cores}
  turing: {is: tensor-cores}
  ampere: {is: tensor-cores}
  ada: {is: tensor-cores, also: [lovelace]}
  hopper: {is: tensor-cores}
  blackwell: {is: tensor-cores}
  p100: {is: [pascal, datacenter-gpu]}
  v100: {is: [volta, datacenter-gpu], also: [v100s]}
  t4: {is: [turing, datacenter-gpu]}
  a10: {is: [ampere, datacenter-gpu], also: [a10g]}
  a40: {is: [ampere, datacenter-gpu]}
  a100: {is: [ampere, datacenter-gpu]}
  l4: {is: [ada, datacenter-gpu]}
  l40: {is: [ada, datacenter-gpu], also: [l40s]}
  h100: {is: [hopper, datacenter-gpu]}
  h200: {is: [hopper, datacenter-gpu]}
  b200: {is: [blackwell, datacenter-gpu]}
  geforce: {is: cuda}
  rtx: {is: tensor-cores}
  rocm: {is: gpu, also: [amd-gpu]}
  radeon: {is: rocm}
  instinct: {is: [rocm, datacenter-gpu]}

  machine: {attribute: machine}
  pc: {is: machine, also: [personal-computer]}
  desktop: {is: pc, also: [workstation]}
  laptop: {is: pc, also: [notebook]}
  server: {is: machine}
  cluster: {is: machine}
  lan-pool: {is: cluster, also: [pool]}
  hpc: {is: cluster, also: [supercomputer]}

  software: {attribute: software}
  python: {is: software}
  python3: {is: python}
  r: {is: software}
  rscript: {is: r}
  c-compiler: {is: software}
  gcc: {is: c-compiler}
  clang: {is: c-compiler}
  mpi-launcher: {is: software}
  mpirun: {is: mpi-launcher}

  qos: {attribute: job.qos}
  best-effort: {is: qos}
  assured: {is: qos}
  controlled: {is: assured}
  guaranteed: {is: assured}

# Nothing is in two classes of one list.
disjoint:
  - [unix, windows]
  - [linux, darwin, bsd]
  - [freebsd, openbsd, netbsd]
  - [debian-like, redhat-like, suse, archlinux, alpine, nixos]
  - [debian, ubuntu, linuxmint, raspbian]
  - [rhel, centos, almalinux, rocky, fedora, amzn]
  - [x86, arm-family, ppc64le, riscv64]
  - [64-bit, 32-bit]
  - [cuda, rocm]
  - [pascal, volta, turing, ampere, ada, hopper, blackwell]
  - [p100, v100, t4, a10, a40, a100, l4, l40, h100, h200, b200, geforce]
  - [geforce, datacenter-gpu]
  - [pc, server, cluster]
  - [desktop, laptop]
  - [lan-pool, hpc]
  - [best-effort, assured]
  - [controlled, guaranteed]

# An expression uses a rule as suits("mpi").
rules:
  mpi: os.isA("unix") && software.exists(s, s.isA("mpi-launcher"))
  deep-learning: gpus >= 1 && gpu.isA("cuda") && gpu_memory >= 8*GiB
  big-memory: memory >= 128*GiB
  many-cores: cpus >= 32
  simd: arch.isA("avx2") || arch.isA("neon")
  containers: '"container" in runtimes'
  # Policies, for a worker's --accept and --prefer.
  small-jobs: job.tasks <= 100 && job.cpus <= 2
  off-hours: hour >= 19 || hour < 7 || weekday in ["sat", "sun"]

# Other words for attributes, for plain words and for suggestions.
words:
  cpus: [cpu, core, cores, processor, processors, threads, vcpu, vcpus, ncpus]
  memory: [mem, ram]
  disk: [storage, scratch, ssd]
  gpus: [gpu, cards, card]
  gpu_memory: [vram, gpu-memory, gpu-ram, video-memory]
  speed: []
  trust: [reputation]
  bandwidth: [link]
  site: [location]
  name: [host, hostname]
  os: [opsys, system]
  arch: [architecture]

# Other systems' ads. An ad is in a schema if it has one of the keys under `when`. A key that is not listed becomes a label.
schemas:
  htcondor:
    when: [MyType, OpSys]
    keys:
      Name: {to: name}
      OpSys: {to: os}
      OpSysName: {to: distro}
      Arch: {to: arch}
      Microarch: {to: microarch}
      Cpus: {to: cpus}
      Memory: {to: memory, unit: 1MiB}
      Disk: {to: disk, unit: 1KiB}
      GPUs: {to: gpus}
      GPUs_DeviceName: {to: gpu_name}
      GPUs_Capability: {to: gpu_compute}
      GPUs_GlobalMemoryMb: {to: gpu_memory, unit: 1MiB}
      State: {to: state, values: {Unclaimed: available, Backfill: available, Matched: busy, Claimed: busy, Preempting: busy, Owner: paused, Drained: paused}}
      has_ssse3: {to: features, adds: ssse3}
      has_sse4_1: {to: features, adds: sse4.1}
      has_sse4_2: {to: features, adds: sse4.2}
      has_avx: {to: features, adds: avx}
      has_avx2: {to: features, adds: avx2}
      has_avx512f: {to: features, adds: avx512}
