import type { Kind } from '../../engine/contract.ts';
import { ruleFor } from '../../engine/diff.ts';
import { present } from '../../manifest/present.ts';
import { childOf } from '../../manifest/schema-walk.ts';
import type { StoredObject } from '../../state/records.ts';
import { type JsonObject, mapValues } from '../../support/json.ts';
import { redactJson, SENSITIVE } from '../../support/redaction.ts';

/** A record's values without its secrets. `readable` writes them as a manifest would: with units, and by name. */
export function valuesOf(object: StoredObject, kind: Kind | undefined, readable: boolean) {
  const sensitive = [...object.sensitive, ...(kind?.secretAttributes ?? [])];
  const isSensitive = (field: string) =>
    [field, ...((kind && ruleFor(kind, field)?.from) ?? [])].some((name) => sensitive.includes(name));
  const shown = (fields: JsonObject) =>
    mapValues(fields, (value, name) => {
      if (isSensitive(name)) return SENSITIVE;
      // Before it is printed, since YAML may fold or indent a secret out of recognition.
      return redactJson(readable ? present(kind && childOf(kind.schema, name), value) : value);
    });
  return { attributes: shown(object.attributes), applied: shown(object.spec) };
}
