# The hooks run the tools of the active environment, so they agree with CI. Install them with: pip install -e ".[lint]"
repos:
  - repo: local
    hooks:
      - { id: ruff-check, name: ruff check, entry: ruff check --fix, language: system, types_or: [python, pyi] }
      - { id: ruff-format, name: ruff format, entry: ruff format, language: system, types_or: [python, pyi] }
      - { id: mypy, name: mypy, entry: mypy, language: system, files: ^fastcf/, pass_filenames: false }
      - { id: imports, name: import layers, entry: lint-imports, language: system, files: ^fastcf/, pass_filenames: false }
