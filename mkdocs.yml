site_name: narrowcast
strict: true
hooks: [docs/generated_pages.py]
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  navigation_depth: 2
validation:
  omitted_files: warn
  anchors: warn
