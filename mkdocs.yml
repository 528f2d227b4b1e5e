site_name: fairsure
site_description: Does making a classifier fair make it less reliable?
theme:
  name: material
  font: false # The pages ask no other site for anything.
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            members_order: source
            merge_init_into_class: false
            filters: ["!^_"]
nav:
  - index.md
  - Tutorials: [tutorials/paper.md, tutorials/audit.md, tutorials/deploy.md]
  - Background: [ideas.md, glossary.md]
  - Prepare data: [data.md, groups.md, units.md]
  - Train: [training.md, images.md, config.md, skew.md, plugins.md, cluster.md, paper.md]
  - Judge a model: [audits.md, compliance.md, conformal.md, python.md]
  - Deploy: [goals.md, predicting.md, production.md, upgrading.md]
  - How it works: [policies.md, certificate.md, methods.md, metrics.md, architecture.md]
  - Measurements: [findings.md, comparison.md, speed.md]
  - Reference:
      - outputs.md
      - reference/views.md
      - reference/commands.md
      - reference/config.md
      - reference/python.md
