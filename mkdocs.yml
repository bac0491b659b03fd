# `make docs` builds the manual. Any warning, such as a broken link or anchor, fails the build.
site_name: xlaops
site_dir: target/manual
strict: true
# Links name files, so that the site opens from disk.
use_directory_urls: false
exclude_docs: hooks/

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - The commands:
      - Your own launch command: scripts.md
      - Loading your program: command.md
      - Reading and accepting findings: findings.md
      - Finding sharding bugs: checking.md
      - Comparing with one device: comparing.md
      - Estimating memory and time: inspecting.md
      - Choosing a mesh: planning.md
      - Catching regressions in CI: gate.md
      - TPU slices: tpu.md
      - Testing on CPU devices: testing.md
  - The op library:
      - Coming from TensorFlow or lax: porting.md
      - Collectives: collectives.md
      - Mixtures of experts: moe.md
      - Shuffling on the host: host.md
      - Replicas that share a device: shared-device.md
      - Faults of XLA that we avoid: faults.md
  - Reference:
      - Python API: reference/api.md
      - Rules: reference/rules.md
      - Ops: ops.md
      - The spec language: repository/specs/README.md
      - Limits: limits.md
      - Changelog: repository/CHANGELOG.md
  - Measurements:
      - Validation: validation.md
      - Performance: performance.md
      - Running the benchmarks: benchmarks.md
  - Contributing:
      - Getting started: repository/CONTRIBUTING.md
      - Architecture: architecture.md
      - Adding or changing an op: adding-an-op.md
not_in_nav: repository/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The theme would fetch its fonts from the network.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # A heading gets the same anchor here as on the repository's page.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - docs/hooks/api.py
  - docs/hooks/rules.py
  - docs/hooks/repository_links.py
