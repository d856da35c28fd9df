import { ruleFor } from '../../engine/desired/diff.ts';
import { present } from '../../manifest/schema/present.ts';
import { childOf } from '../../manifest/schema/walk.ts';
import { redactJson, SENSITIVE } from '../../model/redaction.ts';
import type { Kind } from '../../sdk/index.ts';
import type { StoredObject } from '../../state/records.ts';
import { type JsonObject, mapValues } from '../../util/json.ts';

/** A record's values without its secrets. `readable` writes them as a manifest would: with units, and by name. */
export function valuesOf(object: StoredObject, kind: Kind | undefined, readable: boolean) {
  const sensitive = [...object.sensitive, ...(kind?.meta.secretAttributes ?? [])];
  const isSensitive = (field: string) =>
    [field, ...((kind && ruleFor(kind, field)?.from) ?? [])].some((name) => sensitive.includes(name));
  const shown = (fields: JsonObject) =>
    mapValues(fields, (value, name) => {
      if (isSensitive(name)) return SENSITIVE;
      // Before it is printed, since YAML may fold or indent a secret out of recognition.
      return redactJson(readable ? present(kind && childOf(kind.meta.schema, name), value) : value);
    });
  return { attributes: shown(object.attributes), applied: shown(object.spec) };
}
