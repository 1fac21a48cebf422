site_name: Relight
site_description: Runs MXNet and SINGA programs and checkpoints, unchanged, on today's Python, NumPy and hardware.
site_dir: build/site
use_directory_urls: false  # So that the pages also open as files.
hooks: [tools/site_hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from the network. Pygments colours the code instead.

extra_css: [site.css]

plugins:
  - search:
      separator: '[\s\-.,:=()"`/]+'  # So that "set_np" finds `npx.set_np()`.

markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true }
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Run old code:
      - installing.md
      - legacy.md
      - libraries.md
      - singa.md
      - changelog.md
  - Use a saved model:
      - command.md
      - quantizing.md
      - serving.md
      - singa-onnx.md
      - files.md
  - Leave MXNet:
      - migrating.md
      - pytorch-source.md
      - converting.md
  - Train a model:
      - data.md
      - downloads.md
      - module.md
      - optimizers.md
      - numpy.md
      - sparse.md
      - control-flow.md
      - custom-operators.md
      - random.md
      - debugging.md
  - Make it faster:
      - performance.md
      - profiling.md
      - devices.md
      - amp.md
      - concurrency.md
      - clusters.md
  - Look something up:
      - differences.md
      - operators.md
      - variables.md
  - Work on Relight:
      - contributing.md
      - architecture.md

not_in_nav: |
  /license.md
  /train_distributed.md
