- id: gpucaps-scan
  name: gpucaps scan
  description: Fail on architecture checks that mistreat an AMD GPU.
  entry: gpucaps scan .
  language: python
  # A check in one file depends on aliases in others, so the whole tree is read.
  pass_filenames: false
  always_run: true
- id: gpucaps-patch-check
  name: gpucaps patch --check
  description: Fail on architecture checks that should test a feature.
  entry: gpucaps patch --check .
  language: python
  pass_filenames: false
  always_run: true
