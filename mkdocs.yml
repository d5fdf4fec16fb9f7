site_name: qeclipse_jax
site_description: Certified, fast solvers for the quantised eclipse problem, in JAX
use_directory_urls: false  # so that the site can be read from the disk, with no server

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host; Pygments colours the code instead
  navigation_depth: 2
extra_css:
  - site.css

hooks: [scripts/site_pages.py]  # which takes the menu from the README

# Under --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: "#"
      # Keep Greek letters in anchors, as code hosts do.
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
            docstring_section_style: list
            extensions: [scripts/fence_examples.py]
            filters: public
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
