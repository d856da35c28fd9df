hosts:
  one: { uri: "qemu+ssh://admin@kvm1/system", subnet: 10.61.0.0/24 }
  two: { uri: "qemu+ssh://admin@kvm2/system", subnet: 10.62.0.0/24 }
nodes:
  control-1: { host: one, number: 10, memory: 4GiB }
  worker-1: { host: one, number: 21 }
  worker-2: { host: two, number: 22, data: 100GiB }
  worker-3: { host: two, number: 23 }
