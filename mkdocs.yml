site_name: sheaf
site_dir: target/site
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
not_in_nav: /repository/
watch: [README.md, python/sheaf]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false # reads the source and the stubs, so that the site needs no native build
            filters: ["!^_", "^__(arrow_c_stream|call|getitem|iter|len|setitem)__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - from-dataloader.md
      - from-datasets.md
  - Guides:
      - By task:
          - tabular.md
          - recommendation.md
          - forecasting.md
          - language-models.md
          - fine-tuning.md
          - vision.md
          - audio.md
          - robotics.md
          - replay.md
          - Examples: repository/examples.md
      - Training and serving:
          - trainers.md
          - distributed.md
          - ray.md
          - bottlenecks.md
          - serving.md
  - Reference:
      - Datasets:
          - datasets.md
          - steps.md
          - expressions.md
          - time.md
          - text.md
      - Files:
          - files.md
          - formats.md
          - text-files.md
          - lakes.md
          - shards.md
          - coco.md
          - object-stores.md
      - Loading:
          - loader.md
          - batches.md
          - windows.md
          - packing.md
          - streaming.md
          - images.md
          - augmentations.md
          - video.md
      - Utilities:
          - collating.md
          - specs.md
          - indexing.md
          - trees.md
          - porting.md
      - Python API:
          - reference.md
          - reference/data.md
          - reference/batches.md
          - reference/frameworks.md
          - reference/collating.md
          - reference/specs.md
          - reference/buffers.md
          - reference/trees.md
          - reference/errors.md
      - command.md
      - rust.md
      - glossary.md
  - Project:
      - speed.md
      - architecture.md
      - repository/CONTRIBUTING.md
      - repository/CHANGELOG.md
