name: Traffic lab
description: MetalLB's programs, and those that watch them
runs:
  using: composite
  steps:
    - name: Take MetalLB's programs out of its official images
      shell: bash
      run: |
        grep -oE '^v[0-9.]+' upstream/releases.yaml | while read -r tag; do
          mkdir -p "$RUNNER_TEMP/programs/$tag"
          for program in controller speaker; do
            container=$(docker create "quay.io/metallb/$program:$tag")
            docker cp "$container:/$program" "$RUNNER_TEMP/programs/$tag/"
          done
        done
        echo "METALLB_BINARIES=$RUNNER_TEMP/programs" >>"$GITHUB_ENV"
    - shell: bash
      run: sudo apt-get update && sudo apt-get install -y --no-install-recommends bird2 iproute2 prometheus
