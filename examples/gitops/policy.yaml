# No manifest can switch these off. Have a code owner review this file, ci.sh and the pipeline.
checks:
  few-cpus:
    kind: libvirt.domain
    assert: ${{ self.vcpus <= 16 }}
    message: Sixteen vCPUs at most.
