import { UserError } from '../../util/errors.ts';
import { own } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { SCRIPTS } from '../completion/scripts.ts';
import type { Handler } from '../definitions/command.ts';

export const completion: Handler = async ({ out }, shell = '') => {
  const script = own(SCRIPTS, shell);
  if (!script) throw new UserError(`there is no completion for "${shell}"`, suggest(shell, Object.keys(SCRIPTS)));
  out.verbatim(script.trimEnd());
  return 0;
};
