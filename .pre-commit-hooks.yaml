- id: inplace-fix
  name: inplace-fix
  description: Report in-place writes that break PyTorch's backward pass.
  entry: inplace-fix --force-exclude
  language: python
  language_version: python3.15
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: inplace-fix-write
  name: inplace-fix --write
  description: Apply the safe fixes for in-place writes that break PyTorch's backward pass.
  entry: inplace-fix --force-exclude --write
  language: python
  language_version: python3.15
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
