site_name: narrowcast
strict: true
use_directory_urls: false
hooks: [docs/generated_pages.py]
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  navigation_depth: 2
extra_css: [site.css]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Overview: index.md
  - Guides:
      - embeddings.md
      - models.md
      - testing-kernels.md
      - pytorch.md
      - coming-from.md
  - Files:
      - vector-files.md
      - file-formats.md
      - checkpoints.md
      - gguf.md
      - survey.md
      - clusters.md
  - Arrays:
      - numbers.md
      - quantization.md
      - neighbors.md
      - matmul.md
      - convolution.md
      - test-data.md
      - random-streams.md
  - Reference:
      - functions.md
      - commands.md
      - reference.md
      - performance.md
      - architecture.md
