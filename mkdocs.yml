site_name: molrec-bridge
# So that the built site also opens from a folder, with no server.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, src]

theme:
  name: material
  font: false # it would come from the network
  features: [navigation.sections, navigation.footer]
extra_css: [site.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            group_by_category: false
            # The second pattern is INTERNAL in tests/test_public_interface.py.
            filters: ["!^_", "!^(of|bits|check|completed|references|rows|shallow_copy|with_blocks)$"]

nav:
  - Home: index.md
  - concepts.md
  - Guides:
      - gromacs.md
      - lammps.md
      - amber.md
      - ase.md
      - openmm.md
      - mdanalysis.md
      - training.md
      - size.md
      - large-data.md
      - recovery.md
  - Reference:
      - command.md
      - options.md
      - api.md
      - formats.md
      - format-notes.md
      - round-trips.md
      - Fields and units: fields.md
      - reliability.md
      - performance.md
      - format.md
      - architecture.md
      - CHANGELOG.md
