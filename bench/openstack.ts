import { TOPOLOGY } from '../fixtures/labs/openstack/opentofu.ts';
import { newTenant } from '../fixtures/labs/openstack/tenants.ts';
import { applyThenDestroy, type Bench, emptyPlan } from './measure.ts';
import { tofuApply, tofuEmptyPlan } from './opentofu.ts';

const CIDR = '10.9.0.0/24';
const PORTS = `${TOPOLOGY.slice(0, TOPOLOGY.search(/^resource /m))}
resource "openstack_networking_network_v2" "net" { name = "net" }
resource "openstack_networking_subnet_v2" "subnet" {
  network_id = openstack_networking_network_v2.net.id
  cidr       = "${CIDR}"
}
resource "openstack_networking_port_v2" "port" {
  count      = 100
  name       = "port-\${count.index}"
  network_id = openstack_networking_subnet_v2.subnet.network_id
}
`;

/** Each side has a project of its own on the cloud. */
export async function openstack({ lab, project, compare }: Bench): Promise<void> {
  const cloud = await lab('openstack');
  const [ours, theirs] = [await newTenant(cloud), await newTenant(cloud)];
  await compare({
    work: 'Apply `port-before-subnet`',
    vmctl: applyThenDestroy(project(ours.env).copyExample('port-before-subnet')),
    referenceName: 'OpenTofu',
    reference: await tofuApply(theirs),
    target: 0.35,
    rounds: 3,
  });

  const ports = project(ours.env).write({
    resources: {
      net: { kind: 'openstack.network', name: 'net' },
      subnet: { kind: 'openstack.subnet', name: 'subnet', network: 'net', cidr: CIDR },
      port: { kind: 'openstack.port', count: 100, name: 'port-${{ index }}', network: 'net' },
    },
  });
  const [reference] = await Promise.all([tofuEmptyPlan(theirs, PORTS), ports.apply()]);
  await compare({
    work: 'Empty plan, 100 OpenStack ports',
    vmctl: emptyPlan(ports),
    referenceName: 'OpenTofu',
    reference,
    target: 0.25,
    rounds: 5,
  });
}
