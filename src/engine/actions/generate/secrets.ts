/** `import --generate`: moves what looks secret, and user data, out of the manifest and into sensitive variables. */
import { existsSync, readFileSync } from 'node:fs';
import { isSuspectName, maskPrivateKeys, maskUrls } from '../../../model/credential-forms.ts';
import { mentionsSecret } from '../../../model/redaction.ts';

const USER_DATA_NAME = /(user|vendor)[_-]data$|^ignition$|^cloud_init$/;
const ASSIGNMENT = /([\w.-]{1,64})["']?\s*[:=]\s*\S/g;

function looksSecret(keys: readonly string[], text: string): boolean {
  return (
    keys.some((key) => isSuspectName(key) || USER_DATA_NAME.test(key)) ||
    maskUrls(maskPrivateKeys(text)) !== text ||
    [...text.matchAll(ASSIGNMENT)].some(([, name = '']) => isSuspectName(name)) ||
    mentionsSecret(text)
  );
}

export class GeneratedSecrets {
  readonly values: Record<string, string> = {};

  constructor(private readonly declared: ReadonlyMap<string, unknown>) {}

  /** Returns the expression to write in place of a field's text, or undefined if the text can be written as it is. */
  take(resource: string, keys: readonly string[], text: string): string | undefined {
    if (text === '' || !looksSecret(keys, text)) return undefined;
    const stem = `${resource}_${keys.at(-1)}`.replace(/\W+/g, '_').toLowerCase();
    let name = stem;
    for (let number = 2; this.declared.has(name) || Object.hasOwn(this.values, name); number++)
      name = `${stem}_${number}`;
    this.values[name] = text;
    return `\${{ vars.${name} }}`;
  }
}

/** A path beside `manifest` that is free, or that holds this text already because an earlier run wrote it. */
export function secretsPathFor(manifest: string, text: string): string {
  const stem = manifest.replace(/(\.vmctl)?\.ya?ml$/, '');
  for (let number = 1; ; number++) {
    const path = `${stem}${number > 1 ? `-${number}` : ''}.secrets.yaml`;
    if (!existsSync(path) || readFileSync(path, 'utf8') === text) return path;
  }
}
