# For network-config: two racks, each with its own router and password, and two pools.
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata:
  name: rack-a
spec:
  myASN: 64500
  peerASN: 64501
  peerAddress: 10.0.1.1
  passwordSecret:
    name: rack-a  # a key of the bgp-passwords secret
  nodeSelectors:
    - matchLabels:
        rack: a
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata:
  name: rack-b
spec:
  myASN: 64500
  peerASN: 64502
  peerAddress: 10.0.2.1
  passwordSecret:
    name: rack-b
  nodeSelectors:
    - matchLabels:
        rack: b
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: public
spec:
  addresses: [203.0.113.16/28]
  autoAssign: false  # only for Services annotated metallb.io/address-pool=public
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: internal
spec:
  addresses: [198.51.100.0/24]
  avoidBuggyIPs: true  # skips .0 and .255
---
apiVersion: metallb.io/v1beta1
kind: Community
metadata:
  name: well-known
spec:
  communities:
    - name: no-export
      value: 65535:65281
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata:
  name: public
spec:
  ipAddressPools: [public]
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata:
  name: internal
spec:
  ipAddressPools: [internal]
  communities: [no-export]
