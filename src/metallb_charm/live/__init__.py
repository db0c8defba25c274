"""Every read of the cluster. Nothing in this package changes it.

- `snapshot`: the lazy, cached reads that all other code goes through.
- `installation`: MetalLB's live objects, whether the charm or another installer made them.
- `speakers`: which speakers serve, and their logs.
- `recovery`: the cluster as it will be once every node and pod has recovered.
- `trust`: where MetalLB runs, by evidence that a tenant cannot forge.
- `installers`: the objects that Helm or kubectl installed along with MetalLB.
- `record`: the Secret with the accepted config, which stays in force while a newer one is held.
- `history`: the Secret with the last ten accepted configs.
- `targets`: the addresses and credentials for scraping MetalLB's metrics.
"""
