site_name: advskm-tf
site_dir: build/site
strict: true
# The site then also works from the file system.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, advskm_tf, examples]

theme:
  name: readthedocs
  navigation_depth: 3

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # Where a docstring omits a type, the annotation gives it.
            docstring_options: { warn_missing_types: false, warn_unknown_params: true }
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guides:
      - own-data.md
      - adapting.md
      - trust.md
      - deploying.md
      - python.md
      - experiments.md
      - codats.md
  - Examples:
      - examples/wearable.md
      - examples/machine.md
      - examples/new_method.md
  - Methods and results:
      - methods.md
      - advskm-plus.md
      - comparison.md
      - results.md
      - performance.md
  - Reference:
      - api.md
      - flags.md
      - runs.md
      - importing.md
      - datasets.md
  - Development:
      - architecture.md
      - contributing.md
      - changelog.md
