import { recoverState } from '../../../engine/index.ts';
import { confirm } from '../../confirm.ts';
import type { Handler } from '../../definitions/command.ts';
import { actionContext } from '../../engine-inputs.ts';
import { recoveryToJson, renderRecovery } from '../../render/recovery.ts';

export const recover: Handler<{ readonly lineage?: string }> = async (invocation) => {
  const { options, out, err } = invocation;
  const { recovered } = await recoverState(actionContext(invocation), {
    lineage: options.lineage,
    show(recovery) {
      if (options.json) out.json(recoveryToJson(recovery));
      else out.line(renderRecovery(recovery, options, out));
    },
    confirm: () => confirm(invocation, 'Record those that are proved?'),
  });
  if (recovered.length > 0)
    err.prose(`\nRecorded ${recovered.length}. No host was changed. "vmctl plan" shows what is left to do.`);
  return 0;
};
