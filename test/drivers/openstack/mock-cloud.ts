import { serve } from '../../transport/support.ts';

/** A mock Keystone whose catalog has network services everywhere. Their paths say which one was called. */
export async function mockCloud(tls?) {
  const cloud = { origin: '', lines: [] as string[], refuses: false };
  const service = (type, name) => ({
    type,
    name,
    endpoints: ['north', 'south'].flatMap((region) =>
      ['public', 'internal'].map((side) => ({
        interface: side,
        region,
        region_id: region,
        url: `${cloud.origin}/${name}/${region}/${side}`,
      })),
    ),
  });
  const answer = (request, response) => {
    cloud.lines.push(`${request.method} ${request.resume().url}`);
    const catalog = [service('network', 'neutron'), service('network', 'second'), service('sdn', 'custom')];
    const times = { issued_at: '2020-01-01T00:00:00Z', expires_at: '2099-01-01T00:00:00Z' };
    const token = { ...times, methods: ['password'], user: { id: 'u' }, project: { id: 'p' }, catalog };
    response.writeHead(cloud.refuses ? 401 : 200, {
      'x-subject-token': 'mock-token',
      'content-type': 'application/json',
    });
    response.end(JSON.stringify(request.method === 'POST' ? { token } : {}));
  };
  cloud.origin = await serve(answer, tls && { cert: tls.cert, key: tls.key });
  return cloud;
}
