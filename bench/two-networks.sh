#!/bin/bash
# The two-networks example by hand: two-networks.sh up|down IMAGE, in a folder with the XML definitions.
set -euo pipefail

boot() {
  virsh -q "vol-create-as two-networks $1.qcow2 32M --format qcow2 --backing-vol base.qcow2 --backing-vol-format qcow2; define $1.xml; start $1"
  until (($(virsh -q domifaddr "$1" | grep -c ipv4) == 2)); do sleep 0.2; done
}

both() {
  "$1" "$2" &
  "$1" "$3"
  wait $!
}

network() { virsh -q "net-define $1.xml; net-start $1"; }

if [[ $1 == up ]]; then
  both network front back &
  virsh -q "pool-define-as two-networks dir --target /var/lib/libvirt/images/two-networks; pool-start two-networks --build;
    vol-create-as two-networks base.qcow2 0; vol-upload base.qcow2 $2 --pool two-networks"
  wait $!
  both boot vm-0 vm-1
else
  for vm in vm-0 vm-1; do virsh -q "destroy $vm; undefine $vm; vol-delete $vm.qcow2 two-networks"; done
  for name in front back; do virsh -q "net-destroy $name; net-undefine $name"; done
  virsh -q 'vol-delete base.qcow2 two-networks; pool-destroy two-networks; pool-delete two-networks; pool-undefine two-networks'
fi
