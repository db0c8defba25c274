name: Traffic lab
description: MetalLB's programs, and those that watch them
runs:
  using: composite
  steps:
    - name: Take MetalLB's programs out of its official images
      shell: bash
      run: |
        { grep -oE '^v[0-9.]+' upstream/releases.yaml; echo v0.13.12; } | while read -r tag; do
          mkdir -p "$RUNNER_TEMP/programs/$tag"
          for program in controller speaker; do
            container=$(docker create "quay.io/metallb/$program:$tag")
            docker cp "$container:/$program" "$RUNNER_TEMP/programs/$tag/"
          done
        done
        echo "METALLB_BINARIES=$RUNNER_TEMP/programs" >>"$GITHUB_ENV"
    - name: Take the files of FRR's and FRR-K8s's images
      shell: bash
      run: |
        read -r own frr < <(sed -nE 's/.*\{tag: (.*), frr_tag: (.*)\}/\1 \2/p' upstream/releases.yaml)
        for image in "metallb/frr-k8s:$own" "frrouting/frr:$frr"; do
          name=${image#*/}
          folder="$RUNNER_TEMP/images/${name/://}"
          mkdir -p "$folder"
          docker export "$(docker create "quay.io/$image" none)" | sudo tar -x --numeric-owner -C "$folder"
        done
        echo "METALLB_IMAGES=$RUNNER_TEMP/images" >>"$GITHUB_ENV"
    - name: Install the rest of a node, the router and Prometheus
      shell: bash
      run: |
        sudo modprobe br_netfilter
        sudo apt-get update
        PATH=$PATH:/usr/sbin python3 -m lab.traffic.machine | xargs sudo apt-get install -y --no-install-recommends
