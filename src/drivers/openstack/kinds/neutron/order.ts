/** The dependencies that Neutron has, but that no reference in the manifest shows. */
import type { Peer, Peers } from '../../../../sdk/index.ts';
import { isRecord } from '../../../../util/json.ts';

type Edge = { address: string; reason: string };

function itemsOf(list: unknown): Record<string, unknown>[] {
  return Array.isArray(list) ? list.filter(isRecord) : [];
}

function subnetsOf(network: unknown, peers: Peers): readonly Peer[] {
  return peers.referringTo(network, 'openstack.subnet');
}

export function afterSubnets(network: unknown, peers: Peers): Edge[] {
  return subnetsOf(network, peers).map(({ address }) => ({ address, reason: 'a subnet of its network' }));
}

/** `port` is the spec of a port, or an interface of a server. */
function routersServing(port: Peer['spec'], peers: Peers): Peer[] {
  const inner = peers.target(port.port)?.spec ?? port;
  const references = [
    ...subnetsOf(inner.network, peers).map(({ address }) => ({ $to: '', address })),
    ...itemsOf(inner.fixed_ips).map(({ subnet }) => subnet),
  ];
  return references.flatMap((subnet) => peers.referringTo(subnet, 'openstack.router'));
}

/** A floating IP can be bound only while a router joins the port's subnet to the outside. */
export function afterRouters(holder: Peer['spec'] | undefined, external: unknown, peers: Peers): Edge[] {
  const ports = holder?.interfaces ? itemsOf(holder.interfaces) : holder ? [holder] : [];
  const serving = ports.flatMap((port) => routersServing(port, peers));
  // If the subnet is reached through undeclared objects, any router to that external network may be the right one.
  const routers = serving.length > 0 ? serving : peers.referringTo(external, 'openstack.router');
  return routers.map(({ address }) => ({ address, reason: 'the router that joins its subnet to the outside' }));
}
