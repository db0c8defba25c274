name: Lab
description: What the tests need from MetalLB's repository, and from the machine
runs:
  using: composite
  steps:
    - name: Fetch MetalLB's own manifests, which the tests compare with
      shell: bash
      run: |
        get() {
          curl -fsSL --create-dirs -o "$RUNNER_TEMP/official/$1/metallb-$2.yaml" \
            "https://raw.githubusercontent.com/metallb/metallb/$1/config/manifests/metallb-$2.yaml"
        }
        grep -oE '^v[0-9.]+' upstream/releases.yaml | while read -r tag; do get "$tag" native; done
        get v0.16.1 frr
        get v0.16.1 frr-k8s
    - name: Fetch MetalLB's Helm charts, which the tests import and adopt
      shell: bash
      run: |
        grep -oE '^v[0-9.]+' upstream/releases.yaml | while read -r tag; do
          git clone -q --depth=1 --branch "$tag" https://github.com/metallb/metallb "$RUNNER_TEMP/charts/$tag"
        done
    - name: Let the lab give each hook a pod's credentials without root
      shell: bash
      run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    - shell: bash
      run: |
        echo "METALLB_OFFICIAL_MANIFESTS=$RUNNER_TEMP/official" >>"$GITHUB_ENV"
        echo "METALLB_CHARTS=$RUNNER_TEMP/charts" >>"$GITHUB_ENV"
