# A template for E2B's code interpreter, under the name that its SDKs ask for.
# Copy it into spaced.yaml, grant it to a client, and make its image with:
#
#   spaceimg build interpreter python3-ipykernel numpy==2.3.5 pandas==2.3.3 e2b-charts==1.1.0 bash_kernel==0.10.0 deno==2.7.14
#
# numpy 2.4 needs instructions that an emulated processor lacks, and Deno 2.9
# reports some cells as done before it has sent their results.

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
        import e2b_charts, matplotlib.pyplot, pandas
        matplotlib.pyplot.plot()
        matplotlib.pyplot.show()'
