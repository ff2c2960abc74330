from tests.support.waiting import lines


def test_the_submitters_ray_keys_become_this_hosts_but_a_sites_own_stay(plain_keeper):
    variables = {
        b"RAY_TLS_SERVER_KEY": b"/data/rota/hosts/login01/ray-keys/host.key",
        b"RAY_TLS_CA_CERT": b"/etc/site/ca.crt",
    }
    plain_keeper.run("echo $RAY_TLS_SERVER_KEY $RAY_TLS_CA_CERT", variables=variables)
    ours = f"{plain_keeper.spool.home.host_folder}/ray-keys/host.key"
    assert lines("rota-1.out") == [f"{ours} /etc/site/ca.crt"]
