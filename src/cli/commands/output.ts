import { toPrintableYaml } from '../../model/data-text.ts';
import { UserError } from '../../util/errors.ts';
import { mapValues, own } from '../../util/json.ts';
import { printable } from '../../util/printable.ts';
import { suggest } from '../../util/suggest.ts';
import type { Handler } from '../definitions/command.ts';
import { renderOutputs, SENSITIVE } from '../render/values.ts';
import { withStore } from '../state-access.ts';

export const output: Handler = async (invocation, name) => {
  const { options, out, err } = invocation;
  const { outputs } = await withStore(invocation, (store) => store.read());
  if (name !== undefined) {
    // An output that is asked for by name is printed unmasked. This is the only way to see a secret.
    const found = own(outputs, name);
    const names = Object.keys(outputs);
    if (!found)
      throw new UserError(
        `there is no output "${name}"`,
        names.length > 0 ? suggest(name, names) : 'Declare it under outputs, and run "vmctl apply".',
      );
    if (options.json) out.exactJson(found.value);
    else out.verbatim(typeof found.value === 'string' ? found.value : toPrintableYaml(found.value).trimEnd());
  } else if (options.json) out.exactJson(mapValues(outputs, ({ value, sensitive }) => (sensitive ? SENSITIVE : value)));
  else if (Object.keys(outputs).length === 0) err.prose('There are no outputs.');
  else out.verbatim(printable(renderOutputs(outputs)));
  return 0;
};
