/** `vmctl graph`. */
import { compareAddresses } from '../../model/address.ts';
import { listResources } from '../desired/scope.ts';
import { validate } from '../plan/plan.ts';
import { type ActionContext, openProjectOffline } from './context.ts';

export interface Graph {
  readonly nodes: readonly { readonly address: string; readonly kind: string }[];
  /** `from` depends on `to`. */
  readonly edges: readonly { readonly from: string; readonly to: string; readonly reason: string }[];
}

/** Returns the resources and lookups of the manifests, and their dependencies. Needs no host and no state. */
export async function dependencyGraph(context: ActionContext): Promise<Graph> {
  const project = await openProjectOffline(context);
  const managed = [...validate(project).values()].map(({ desired }) => desired);
  const lookups = listResources(project, project.catalog).filter(({ declaration }) => declaration.keys.lookup);
  const nodes = [
    ...managed.map(({ address, kind }) => ({ address, kind: kind.meta.name })),
    ...lookups.map(({ address, declaration }) => ({ address, kind: `${declaration.kind} lookup` })),
  ];
  const edges = managed.flatMap(({ address: from, dependencies }) =>
    [...dependencies].map(([to, reason]) => ({ from, to, reason })),
  );
  return {
    nodes: nodes.sort((a, b) => compareAddresses(a.address, b.address)),
    edges: edges.sort((a, b) => compareAddresses(a.from, b.from) || compareAddresses(a.to, b.to)),
  };
}
