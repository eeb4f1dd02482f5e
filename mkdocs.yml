site_name: fastcf
site_description: Exact, fast similarity and collaborative filtering
# The site is built from the repository's root, so that the same links work there and in the plain files.
docs_dir: .
exclude_docs: |
  *
  !/README.md
  !/CHANGELOG.md
  !/CONTRIBUTING.md
  !/data/README.md
  !/docs/**
  !/assets/**
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, toc.integrate]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - same-dir
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # a model inherits some of its parameters
            filters:  # these members are for fastcf's own use
              - "!^_"
              - "!^(with_(side_data_of|item_table|labels_from|new_items|scale|rows)|over|holds|events|from_log)$"
              - "!^(item_rows|describe_items|of_visitors|require_clock|updated_by|changes_from|trusted|has_transpose)$"
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Guides:
      - A shop: docs/guides/shop.md
      - A film site: docs/guides/films.md
      - New products: docs/guides/new-products.md
      - Sessions: docs/guides/sessions.md
      - Matching names: docs/guides/matching.md
      - Embeddings: docs/guides/embeddings.md
      - Comparing with your system: docs/guides/comparing.md
      - SQL databases: docs/guides/databases.md
      - Deploying: docs/deploying.md
      - Coming from another library: docs/migrating.md
  - Topics:
      - docs/choosing.md
      - docs/input.md
      - docs/items.md
      - docs/rules.md
      - docs/updating.md
      - docs/tuning.md
      - docs/scaling.md
      - docs/transfer.md
  - Reference:
      - docs/commands.md
      - docs/api.md
      - docs/reference.md
      - docs/models.md
      - docs/metrics.md
      - docs/performance.md
      - Data sets: data/README.md
      - docs/glossary.md
      - CHANGELOG.md
  - For contributors:
      - CONTRIBUTING.md
      - docs/extending.md
      - docs/kernels.md
