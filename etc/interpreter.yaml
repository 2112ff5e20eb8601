# A template for E2B's code interpreter, under the name that its SDKs ask for.
# Copy it into spaced.yaml, grant it to a client, and make its image with:
#
#   spaceimg build interpreter python3-ipykernel python3-matplotlib

templates:
  code-interpreter-v1:
    image: interpreter
    memory: 1G
    pool: 1
    setup:
      # Start the kernel and run a cell before the snapshot, so that no sandbox
      # waits for the kernel, the imports or matplotlib's search for fonts.
      - |
        /run/spaced-agent/interpreter '
        import matplotlib.pyplot
        matplotlib.pyplot.plot()
        matplotlib.pyplot.show()'
