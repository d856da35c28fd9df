import { dependencyGraph } from '../../engine/index.ts';
import type { Handler } from '../definitions/command.ts';
import { actionContext } from '../engine-inputs.ts';
import { toDot, toMermaid } from '../render/graph.ts';

export const graph: Handler<{ readonly format: 'dot' | 'mermaid' }> = async (invocation) => {
  const { options, out } = invocation;
  const result = await dependencyGraph(actionContext(invocation));
  if (options.json) out.json(result);
  else out.line(options.format === 'dot' ? toDot(result) : toMermaid(result));
  return 0;
};
