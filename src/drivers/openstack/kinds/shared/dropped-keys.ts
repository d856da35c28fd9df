/** Returns the keys of a map field that an earlier spec set, the cloud still has, and the manifest has dropped. */
export function droppedKeys<Field extends string>(
  context: {
    readonly spec: { readonly [K in Field]?: object };
    readonly formerSpecs: readonly { readonly [K in Field]?: object }[];
    readonly seen: { readonly values: { readonly [K in Field]?: object | null } };
  },
  field: Field,
): string[] {
  const has = (map: object | null | undefined, key: string) => Object.hasOwn(map ?? {}, key);
  return Object.keys(context.seen.values[field] ?? {}).filter(
    (key) => !has(context.spec[field], key) && context.formerSpecs.some((former) => has(former[field], key)),
  );
}
