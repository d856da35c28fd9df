import type { Project } from '../../engine/desired/project.ts';
import { listResources } from '../../engine/desired/scope.ts';
import { validate } from '../../engine/plan/plan.ts';
import { compareAddresses } from '../../model/address.ts';
import type { Handler } from '../definitions/command.ts';
import { openProject } from '../project-access.ts';
import { type Graph, toDot, toMermaid } from '../render/graph.ts';

function graphOf(project: Project): Graph {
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

export const graph: Handler<{ readonly format: 'dot' | 'mermaid' }> = async ({ options, out }) => {
  const found = graphOf(await openProject(options));
  if (options.json) out.json(found);
  else out.line(options.format === 'dot' ? toDot(found) : toMermaid(found));
  return 0;
};
