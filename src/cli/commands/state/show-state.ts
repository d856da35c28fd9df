import { describeRecord } from '../../../engine/index.ts';
import { toPrintableYaml } from '../../../model/data-text.ts';
import type { Handler } from '../../definitions/command.ts';
import { actionContext } from '../../engine-inputs.ts';

export const show: Handler = async (invocation, address = '') => {
  const { options, out } = invocation;
  const description = await describeRecord(actionContext(invocation), address, { readable: !options.json });
  if (options.json) out.json(description);
  else out.line(toPrintableYaml(description, { lineWidth: 0 }).trimEnd());
  return 0;
};
