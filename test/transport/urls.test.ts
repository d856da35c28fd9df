/** Any text from a user must yield the same requests as a plain word does, with the text in that word's place. */
import fc from 'fast-check';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { driver as lxd } from '../../src/drivers/lxd/driver.ts';
import { nameIn } from '../../src/drivers/lxd/kinds/shared/scope.ts';
import { driver as openstack } from '../../src/drivers/openstack/driver.ts';
import { driver as ovirt } from '../../src/drivers/ovirt/driver.ts';
import { referenceTo } from '../../src/model/reference.ts';
import { HttpClient } from '../../src/transport/http.ts';

const WORD = 'plainword';
const PIECES = [...'a./?#%&=+;*:"\' \\\nü😀', '..', '%2e', '%2F', ' or name='];
const texts = fc.array(fc.constantFrom(...PIECES), { minLength: 1, maxLength: 6 }).map((pieces) => pieces.join(''));
const { signal } = new AbortController();

const catalog = ['compute', 'network', 'image', 'volumev3'].map((type) => ({
  type,
  endpoints: [{ interface: 'public', url: `http://127.0.0.1/${type}` }],
}));

/** The minimal responses of each platform, for a host with no objects. */
function answer({ pathname }: URL) {
  if (pathname === '/1.0') return { type: 'sync', metadata: { auth: 'trusted' } };
  if (/\/volumes\/custom\/[^/]+$/.test(pathname)) return { type: 'error', error_code: 404, error: 'not found' };
  if (pathname.startsWith('/1.0')) return { type: 'sync', metadata: [] };
  if (pathname.includes('sso')) return { access_token: 'an-access-token' };
  if (pathname.startsWith('/ovirt-engine')) return '<none/>';
  const token = { issued_at: '2000-01-01', expires_at: '2000-01-02', project: { id: 'ours' }, catalog };
  const many = pathname.replace(/.*\/(os-)?(?!detail)([^/]+)(\/detail)?$/, '$2').replaceAll('-', '_');
  return { token, version: { version: '2.79', min_version: '2.1' }, [many]: [] };
}

let sent = [];

beforeEach(() => {
  for (const name of Object.keys(process.env)) if (/^(OS|OVIRT)_/.test(name)) vi.stubEnv(name, undefined);
  vi.spyOn(HttpClient.prototype, 'request').mockImplementation(async ({ method = 'GET', url: given }) => {
    const url = new URL(given);
    sent.push([method, url.pathname.split('/').map(decodeURIComponent), [...url.searchParams].flat(), url.hash]);
    const body = answer(url);
    const headers = { 'x-subject-token': 'a-subject-token' };
    return {
      status: body.error_code ?? 200,
      headers,
      body: Buffer.from(typeof body === 'string' ? body : JSON.stringify(body)),
    };
  });
});

afterEach(() => {
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
});

async function searchAll({ kinds }, host, text) {
  const target = referenceTo(text);
  const spec = { project: target, pool: target, network: target, volume: target, cluster: text };
  for (const kind of kinds) await kind.read.search(host, text, spec);
}

/** A key that is dropped from the manifest goes into the path of a DELETE. */
async function dropMetadata(host, text) {
  const former = { metadata: { [text]: 'x' } };
  await openstack.kinds
    .find(({ meta }) => meta.name === 'openstack.volume')
    .write.update({
      ...{ ...host, id: 'id', spec: {}, formerSpecs: [former], seen: { values: former } },
      changed: (...fields) => fields.includes('metadata'),
      step: (_, work) => work(),
    });
}

const login = { username: 'user', password: 'a-password' };

test.each([
  { driver: lxd, settings: { socket: '/unused' }, carriesText: true, spelling: (text) => nameIn(referenceTo(text)) },
  { driver: openstack, settings: { auth_url: 'http://127.0.0.1', ...login }, carriesText: true, also: dropMetadata },
  { driver: ovirt, settings: { url: 'https://127.0.0.1', ...login }, carriesText: false },
])("users' text stays text in the URLs of $driver.name", async ({ driver, settings, carriesText, spelling, also }) => {
  const requestsFor = async (text) => {
    const host = {
      client: await driver.connect(settings, signal),
      signal,
      bulk: false,
      once: (_, read) => read(),
      recorded: () => [],
    };
    sent = [];
    await searchAll(driver, host, text);
    await also?.(host, text);
    return sent.splice(0);
  };
  const plain = await requestsFor(WORD);
  expect(plain.length).toBeGreaterThanOrEqual(driver.kinds.length);
  expect(JSON.stringify(plain).includes(WORD)).toBe(carriesText);

  const staysText = async (text) => {
    const name = spelling?.(text) ?? text;
    fc.pre(name !== '');
    if (carriesText && /^\.\.?$/.test(name))
      return void (await expect(requestsFor(text)).rejects.toThrow('cannot name anything in a URL'));
    const put = (part) => (Array.isArray(part) ? part.map(put) : part.replace(WORD, () => name));
    expect(await requestsFor(text)).toEqual(put(plain));
  };
  await fc.assert(fc.asyncProperty(texts, staysText), { seed: 1, numRuns: 100, examples: [['.'], ['..'], ['%2e%2e']] });
});
