site_name: fastdp
site_dir: build/site
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
nav:
  - index.md
  - concepts.md
  - Defining a model: [models.md, functions.md, files.md, problems.md]
  - Solving: [solving.md, criteria.md, textbook.md]
  - Searching: [searching.md, self-play.md]
  - Using it: [examples.md, learning.md, switching.md, scaling.md, performance.md]
  - More: [reference.md, architecture.md]
