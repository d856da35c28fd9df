import { mentionsSecret } from '../../model/redaction.ts';
import type { Plan } from './plan.ts';

/** Whether applying the plan will put a secret into the state. */
export function storesSecret({ destroy, operations, outputs }: Plan): boolean {
  const kept = operations.flatMap((operation) => (operation.type === 'put' ? [operation.decision.desired] : []));
  return (
    kept.some(
      ({ kind, sensitive, spec, connection }) =>
        sensitive.length > 0 ||
        (kind.meta.secretAttributes ?? []).length > 0 ||
        mentionsSecret([spec, connection.endpoint, connection.settings]),
    ) ||
    (!destroy && [...outputs.values()].some(({ sensitive, value }) => sensitive || mentionsSecret(value)))
  );
}
