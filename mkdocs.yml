site_name: featurestore
site_description: Market bars to versioned, leak-free, multimodal training data.
strict: true
use_directory_urls: false # The built site also opens from disk, though its search needs a server.
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md]
exclude_docs: |
  hooks.py
  __pycache__/

# The README's table lists the same pages in the same order.
nav:
  - Start here:
      - Overview: index.md
      - tutorial.md
      - qlib.md
      - comparison.md
  - Bring your data:
      - market-data.md
      - files.md
      - universes.md
      - prices.md
      - calendars.md
      - series.md
      - own-data.md
      - fundamentals.md
      - data-checks.md
  - Make features:
      - features.md
      - formulas.md
      - alpha101.md
      - frequencies.md
      - intraday.md
      - images.md
      - graph.md
      - news.md
      - llm.md
      - news-prompts.md
      - llm-servers.md
      - llm-costs.md
      - encoders.md
      - plugins.md
  - Test factors:
      - factors.md
      - leaks.md
  - Train:
      - ranker.md
      - datasets.md
      - labels.md
      - batches.md
      - exports.md
      - training.md
      - models.md
      - evaluation.md
      - backtests.md
      - bundles.md
      - papers.md
      - findings.md
  - Run it nightly:
      - nightly.md
      - appends.md
      - versions.md
      - housekeeping.md
      - drift.md
      - reading.md
      - serve.md
      - scaling.md
  - Look it up:
      - reference.md
      - python.md
      - plugin-api.md
      - limits.md
      - performance.md
      - architecture.md
      - store-format.md
      - CHANGELOG.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The pages load nothing from other hosts.
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

extra_css: [site.css]

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # The parameters of a Pydantic model are its fields, which are in no signature.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
