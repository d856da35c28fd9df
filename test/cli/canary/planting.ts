/** Finds the secret fields in the drivers' schemas, and gives each a canary. */
import { createHash } from 'node:crypto';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import * as z from 'zod';
import type { Project } from '../../../fixtures/project.ts';
import { isSecretField } from '../../../src/manifest/schema/secret-fields.ts';
import { shapeOf } from '../../../src/manifest/schema/walk.ts';
import { newCanary } from '../../state/canary.ts';
import { ref } from '../../support/model.ts';

/** The path of each secret field. 0 stands for an item of a list. */
export function secretPaths(schema, path = []) {
  if (isSecretField(schema)) return [path];
  const { core } = shapeOf(schema);
  if (core instanceof z.ZodUnion) return core.options.flatMap((option) => secretPaths(option, path));
  if (core instanceof z.ZodArray) return secretPaths(core.element, [...path, 0]);
  if (!(core instanceof z.ZodObject)) return [];
  return Object.entries(core.shape).flatMap(([name, field]) => secretPaths(field, [...path, name]));
}

/** Plants canaries in one project, and remembers them. */
export class Planter {
  readonly canaries: string[] = [];
  readonly variables = {};
  /** Once set, the web server refuses every request, and quotes it. */
  refusing = false;
  private readonly served = new Map<string, Buffer>();
  private host = '';

  constructor(private readonly project: Project) {}

  async serve() {
    const server = createServer(async (request, response) => {
      const { url = '', headers } = request;
      const bytes = this.refusing ? undefined : this.served.get(/[^/?]*(?=\?|$)/.exec(url)?.[0] ?? '');
      const quoted = `${url} ${headers.authorization} ${await text(request)}`;
      response.writeHead(bytes ? 200 : 400).end(bytes ?? JSON.stringify({ error: { message: `no ${quoted}` } }));
    });
    await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
    onTestFinished(() => void server.close());
    this.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
    return `http://${this.host}`;
  }

  canary() {
    const canary = newCanary();
    this.canaries.push(canary);
    return canary;
  }

  /** Takes turns among the ways in which a value arrives without being declared sensitive. */
  private arriving() {
    const canary = this.canary();
    const name = `value${this.canaries.length}`;
    const ways = [
      () => canary,
      () => {
        this.variables[name] = { type: 'string' };
        this.project.env = { ...this.project.env, [`VMCTL_VAR_${name}`]: canary };
        return ref(`vars.${name}`);
      },
      () => {
        this.project.env = { ...this.project.env, [name]: canary };
        return ref(`env("${name}")`);
      },
      () => {
        this.project.write(`${canary}\nsecond line\n`, `inputs/${name}`);
        return ref(`file("inputs/${name}")`);
      },
    ];
    return ways[this.canaries.length % ways.length]();
  }

  /** Returns `fields` with a canary in every secret field of the schema. */
  plant(schema, fields) {
    const planted = structuredClone(fields);
    for (const path of secretPaths(schema)) {
      let parent = planted;
      for (const [at, key] of path.slice(0, -1).entries()) parent = parent[key] ??= path[at + 1] === 0 ? [] : {};
      parent[path.at(-1)] = this.arriving();
    }
    return planted;
  }

  private url(name, bytes) {
    this.served.set(name, bytes);
    return `http://bob:${this.canary()}@${this.host}/${name}?X-Amz-Signature=${this.canary()}`;
  }

  /** The URLs of an image and of its checksum list, each with a password and a signature. */
  image(name, bytes, [source, checksum] = ['source', 'checksum']) {
    const list = Buffer.from(`${createHash('sha256').update(bytes).digest('hex')}  ${name}\n`);
    return { [source]: this.url(name, bytes), [checksum]: this.url(`${name}.sha256`, list) };
  }
}
